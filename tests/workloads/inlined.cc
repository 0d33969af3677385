// Code whose lines and inlined calls are worth looking up: namespaces, templates and a lambda.
#include <algorithm>
#include <cstdlib>
#include <vector>

namespace sorting {

__attribute__((noinline)) int median(std::vector<int> values)
{
    std::sort(values.begin(), values.end(), [](int one, int other) { return one > other; });
    return values[values.size() / 2];
}

} // namespace sorting

int main(int argc, char **)
{
    std::vector<int> values(1000 * argc);

    std::generate(values.begin(), values.end(), std::rand);
    return sorting::median(values) == 0;
}
