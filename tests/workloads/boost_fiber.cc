// boost_fiber SECONDS: a fiber of Boost.Context runs job and leaf, and yields to main in between.
#include "spin.h"

#include <boost/context/fiber.hpp>
#include <cstdlib>

namespace context = boost::context;

extern "C" NOINLINE void leaf()
{
    spin(1000000);
}

extern "C" NOINLINE void job(context::fiber &main_line, double seconds)
{
    while (cpu_seconds() < seconds) {
        leaf();
        main_line = std::move(main_line).resume();
    }
}

int main(int, char **words)
{
    context::fiber side_line([words](context::fiber &&main_line) {
        job(main_line, cpu_seconds() + std::strtod(words[1], nullptr));
        return std::move(main_line);
    });

    while (side_line)
        side_line = std::move(side_line).resume();
}
