/* Printed by layouts.sh. */
#include "agent/runtime/php/layout.h"

const struct php_layout php_layouts[] = {
    /* 7.4 */
    {20190902, .globals_current_frame = 488, .globals_exception_opcode = 888,
     .offsets = {.function_file = 136, .function_opcodes = 64, .function_opcode_count = 60}},
    /* 8.0 */
    {20200930, .globals_current_frame = 488, .globals_exception_opcode = 888,
     .offsets = {.function_file = 144, .function_opcodes = 72, .function_opcode_count = 68}},
    /* 8.1 */
    {20210902, .globals_current_frame = 488, .globals_exception_opcode = 888,
     .offsets = {.function_file = 144, .function_opcodes = 72, .function_opcode_count = 68}},
    /* 8.2 */
    {20220829, .globals_current_frame = 488, .globals_exception_opcode = 888,
     .offsets = {.function_file = 152, .function_opcodes = 88, .function_opcode_count = 80}},
    /* 8.4 */
    {20240924, .globals_current_frame = 488, .globals_exception_opcode = 960,
     .offsets = {.function_file = 168, .function_opcodes = 104, .function_opcode_count = 96}},
    /* 8.5 */
    {20250925, .globals_current_frame = 512, .globals_exception_opcode = 984,
     .offsets = {.function_file = 168, .function_opcodes = 104, .function_opcode_count = 96}},
    {0},
};
