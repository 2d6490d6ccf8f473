#include "naked.h"

/* For each of `outputs` outputs, its sum of weight * input.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * r4 to r7 hold the sums. */
EML_NAKED void eml_one_pixel(const uint8_t *weights EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                             int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_ONE_ROW(at, sum) "ldrb r3, [r0, #" at "]\n muls r3, r2, r3\n adds " sum ", " sum ", r3\n"
#define EML_FOUR_ROWS(input, at) \
    "ldrb r2, [r1, #" input "]\n" \
    "sxtb r2, r2\n" EML_ONE_ROW(at, "r4") EML_ONE_ROW(at "+1", "r5") EML_ONE_ROW(at "+4", "r6") \
    EML_ONE_ROW(at "+5", "r7")
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "adds r3, r1, r3\n"
            "mov r12, r3\n" /* the inputs' end */
            "ldr r3, [sp, #20]\n"
            "lsls r3, r3, #2\n"
            "adds r3, r2, r3\n"
            "push {r1-r3}\n" /* the inputs, the sums and the sums' end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "2:\n" EML_FOUR_ROWS("0", "0") EML_FOUR_ROWS("1", "8") EML_FOUR_ROWS("2", "2") EML_FOUR_ROWS("3", "10")
            "adds r0, #16\n"
            "adds r1, #4\n"
            "cmp r1, r12\n"
            "bne 2b\n"
            "pop {r1-r3}\n"
            "stm r2!, {r4-r7}\n"
            "push {r1-r3}\n"
            "cmp r2, r3\n"
            "bne 1b\n"
            "pop {r1-r7, pc}\n" EML_CLOBBERS);
}
