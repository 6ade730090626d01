plimsoll_add_plugin(gpt2 gpt2.cpp)
