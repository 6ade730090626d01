plimsoll_add_plugin(qwen2 qwen2.cpp)
