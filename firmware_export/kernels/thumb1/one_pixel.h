#include "naked.h"

/* For each of `outputs` outputs, its sum of weight * input. `depth` and `outputs` are multiples of 4.
 * The weights lie in tiles of 4 outputs by 4 inputs. An even output's are unsigned, and its sum begins at `start`.
 * A halfword, as it is, gives that sum plus 256 times the next output's, which is taken off at the end.
 * r7, r12, lr and r8 hold the sums, r4 and r5 half a tile, and r2 and r3 its inputs. */
EML_NAKED void eml_one_pixel(const int8_t *weights EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                             int32_t *sums EML_UNNAMED, int32_t start EML_UNNAMED, int depth EML_UNNAMED,
                             int outputs EML_UNNAMED)
{
#define EML_UPPER(word, bits, x, sum) "asrs r6, " word ", #" bits "\n muls r6, " x ", r6\n add " sum ", r6\n"
#define EML_TWO_ROWS(word, both, odd) \
    EML_UPPER(word, "24", "r3", odd) EML_UPPER(word, "16", "r3", both) "sxth " word ", " word "\n" \
    EML_UPPER(word, "8", "r2", odd) "muls " word ", r2, " word "\n add " both ", " word "\n"
#define EML_TWO_INPUTS(at) \
    "ldrb r2, [r1, #" at "]\n sxtb r2, r2\n" \
    "ldrb r3, [r1, #" at "+2]\n sxtb r3, r3\n" \
    "ldm r0!, {r4, r5}\n" EML_TWO_ROWS("r4", "r7", "r12") EML_TWO_ROWS("r5", "lr", "r8")
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "ldr r4, [sp, #24]\n"
            "lsls r4, r4, #2\n"
            "adds r4, r2, r4\n"
            "ldr r7, [sp, #20]\n"
            "adds r7, r1, r7\n"
            "mov r5, r8\n mov r6, r10\n"
            "mov r10, r7\n"  /* the inputs' end */
            "push {r1-r6}\n" /* the inputs, the sums, the start, the sums' end, r8 and r10 */
            "1:\n"
            "mov r7, r3\n mov lr, r3\n movs r3, #0\n mov r12, r3\n mov r8, r3\n"
            "2:\n" EML_TWO_INPUTS("0") EML_TWO_INPUTS("1")
            "adds r1, #4\n"
            "cmp r1, r10\n"
            "bne 2b\n"
            "mov r5, r12\n lsls r4, r5, #8\n subs r4, r7, r4\n"
            "mov r7, r8\n lsls r3, r7, #8\n mov r6, lr\n subs r6, r6, r3\n"
            "pop {r1-r3}\n"
            "stm r2!, {r4-r7}\n"
            "push {r1-r3}\n"
            "ldr r4, [sp, #12]\n"
            "cmp r2, r4\n"
            "bne 1b\n"
            "pop {r1-r6}\n"
            "mov r8, r5\n mov r10, r6\n"
            "pop {r4-r7, pc}\n" EML_CLOBBERS);
}
