# Defines Seamweld::blas, which is the shared library, and Seamweld::blas_static.
if(TARGET Seamweld::blas)
  return()
endif()

get_filename_component(_seamweld_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(Seamweld::blas SHARED IMPORTED)
set_target_properties(Seamweld::blas PROPERTIES
  IMPORTED_LOCATION "${_seamweld_prefix}/lib/libseamweld_blas.so"
  IMPORTED_SONAME libseamweld_blas.so
  INTERFACE_INCLUDE_DIRECTORIES "${_seamweld_prefix}/include/seamweld")

add_library(Seamweld::blas_static STATIC IMPORTED)
set_target_properties(Seamweld::blas_static PROPERTIES
  IMPORTED_LOCATION "${_seamweld_prefix}/lib/libseamweld_blas.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_seamweld_prefix}/include/seamweld"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")

unset(_seamweld_prefix)
