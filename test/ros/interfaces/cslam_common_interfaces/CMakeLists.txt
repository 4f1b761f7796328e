cmake_minimum_required(VERSION 3.20)
project(cslam_common_interfaces)
include(../interfaces.cmake)
