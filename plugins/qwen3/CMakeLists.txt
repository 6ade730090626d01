plimsoll_add_plugin(qwen3 qwen3.cpp)
