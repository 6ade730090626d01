plimsoll_add_plugin(idefics3 idefics3.cpp)
