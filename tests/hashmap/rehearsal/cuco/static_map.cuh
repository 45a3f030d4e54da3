// Only looked for: the nvcc beside this folder compiles cuco_on_host.cpp, whatever it is given.
