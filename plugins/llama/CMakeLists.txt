plimsoll_add_plugin(llama llama.cpp)
