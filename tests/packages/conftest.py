import pytest
import sounds
from engine_process import measure


@pytest.fixture(scope="session")
def transcribes(whisper_tiny, tmp_path_factory):
    """Fails unless this `engine` program writes down a spoken sentence."""
    folder = tmp_path_factory.mktemp("sentence")
    path = sounds.write(
        folder / "sentence.wav", sounds.speak("Thank you very much for listening to this recording.", folder)
    )

    def check(program):
        run = measure([str(program), "--task=transcription", f"--model={whisper_tiny}", "--language=en", str(path)])
        assert run.code == 0, run.err
        assert "thank you very much for listening" in run.out.lower()

    return check


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
