// Burns CPU in shapes::Stack<int>::push(int const&).
#include "spin.h"

namespace shapes
{
template <typename Item> struct Stack {
    NOINLINE void push(const Item &item)
    {
        spin(item);
    }
};
} // namespace shapes

int main()
{
    shapes::Stack<int> stack;

    for (volatile int rounds = 1000000; cpu_seconds() < 0.15;)
        stack.push(int(rounds));
}
