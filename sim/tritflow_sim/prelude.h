// The precompiled header of every Verilated model.

#include "verilated.h"
#include "verilated_vpi.h"

// Initialisation runs once, but is a third of the code, so optimising it would only cost time.
#undef VL_ATTR_COLD
#define VL_ATTR_COLD __attribute__((cold, optimize("O0")))

// Equivalent to Verilator's functions in the bits that it uses, in fewer instructions. The low
// `width` bits of a product do not depend on the operands' signs, and callers mask the others.
#define VL_MULS_III(width, left, right) (IData(left) * IData(right))
#define VL_EXTENDS_II(width, operand_width, operand) \
    IData(int32_t(IData(operand) << (32 - (operand_width))) >> (32 - (operand_width)))
