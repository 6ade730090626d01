cmake_minimum_required(VERSION 3.25)
project(starter_plugin LANGUAGES CXX)

find_package(plimsoll REQUIRED)
plimsoll_add_plugin(starter starter.cpp)
