plimsoll_add_plugin(mistral mistral.cpp)
