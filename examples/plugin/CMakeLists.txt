cmake_minimum_required(VERSION 3.25)
project(gemma3 CXX)

find_package(plimsoll REQUIRED)
plimsoll_add_plugin(gemma3 gemma3.cpp)
