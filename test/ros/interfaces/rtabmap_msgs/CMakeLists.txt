cmake_minimum_required(VERSION 3.20)
project(rtabmap_msgs)
include(../interfaces.cmake)
