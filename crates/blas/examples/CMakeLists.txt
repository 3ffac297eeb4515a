cmake_minimum_required(VERSION 3.16)
project(solve C)

find_package(SeamweldBLAS 0.1 REQUIRED)

add_executable(solve solve.c)
target_link_libraries(solve Seamweld::blas)

add_executable(solve_static solve.c)
target_link_libraries(solve_static Seamweld::blas_static)
