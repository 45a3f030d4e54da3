// The C interface of cuco_map.cu over the standard library's map, to test what calls it where there is no GPU.
#include <cstdint>
#include <unordered_map>

using Map = std::unordered_map<std::int64_t, std::int64_t>;

template <class T>
void run(int operation, Map*& map, const T* keys, T* values, std::size_t count) {
    if (operation == 0) map = new Map(count);
    for (std::size_t i = 0; operation == 1 && i < count; ++i) map->emplace(keys[i], values[i]);
    for (std::size_t i = 0; operation == 2 && i < count; ++i) values[i] = map->count(keys[i]) ? map->at(keys[i]) : -1;
    if (operation == 3) delete map;
}

extern "C" const char* cuco_run(int key_bytes, int operation, Map** map, void* keys, void* values, std::size_t count) {
    if (key_bytes == 4) run(operation, *map, (std::int32_t*)keys, (std::int32_t*)values, count);
    if (key_bytes == 8) run(operation, *map, (std::int64_t*)keys, (std::int64_t*)values, count);
    return nullptr;
}
