plimsoll_add_plugin(qwen2_vl qwen2_vl.cpp)
