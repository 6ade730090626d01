# Five models in the memory of two or three. Embeddings are always loaded; the others load when they are asked for.
#
#     engine plan --config configs/on-demand.yaml    # What it will take. No weights are downloaded.
#     engine --config configs/on-demand.yaml         # Serve it at http://127.0.0.1:8000.

host-memory: 1800MiB

models:
  - model: HuggingFaceTB/SmolLM2-360M-Instruct
    served-model-name: chat
    on-demand: true

  - model: HuggingFaceTB/SmolLM2-135M-Instruct
    served-model-name: quick-chat
    on-demand: true

  - model: HuggingFaceTB/SmolVLM-256M-Instruct
    served-model-name: vision
    on-demand: true

  - model: openai/whisper-small
    served-model-name: [speech, whisper-1]
    on-demand: true

  - model: sentence-transformers/all-MiniLM-L6-v2
    served-model-name: embeddings
