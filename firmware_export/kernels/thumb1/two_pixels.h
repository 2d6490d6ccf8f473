#include "naked.h"

#if !defined(EML_KEEP_R9)
/* For each of `outputs` outputs, its sum of weight * input for one pixel and then for the other.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * A word of `column` has an input of both pixels, so one multiplication gives both products. r4 to r7 add up whole
 * words, and r8 to r11 their upper halves: the second pixel's sums, which then tell the first's. */
EML_NAKED void eml_two_pixels(const uint8_t *weights EML_UNNAMED, const int32_t *column EML_UNNAMED,
                              int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_ONE_OUTPUT(at, words, upper) \
    "ldrb r3, [r0, #" at "]\n" \
    "muls r3, r2, r3\n" \
    "adds " words ", " words ", r3\n" \
    "lsrs r3, r3, #16\n" \
    "add " upper ", r3\n"
#define EML_ONE_INPUT(at) \
    "ldm r1!, {r2}\n" EML_ONE_OUTPUT(at, "r4", "r8") EML_ONE_OUTPUT(at "+1", "r5", "r9") \
    EML_ONE_OUTPUT(at "+4", "r6", "r10") EML_ONE_OUTPUT(at "+5", "r7", "r11")
#define EML_PART(words, upper) "mov r3, " upper "\n lsls r2, r3, #16\n subs r2, " words ", r2\n stm r1!, {r2, r3}\n"
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n"
            "push {r1, r4-r7}\n"
            "lsls r3, r3, #2\n"
            "adds r3, r1, r3\n"
            "mov r12, r3\n" /* the column's end */
            "mov lr, r2\n"  /* the next sums */
            "ldr r3, [sp, #40]\n"
            "lsls r3, r3, #3\n"
            "adds r3, r2, r3\n"
            "push {r3}\n" /* the sums' end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "mov r8, r4\n mov r9, r4\n mov r10, r4\n mov r11, r4\n"
            "ldr r1, [sp, #4]\n"
            "2:\n" EML_ONE_INPUT("0") EML_ONE_INPUT("8") EML_ONE_INPUT("2") EML_ONE_INPUT("10")
            "adds r0, #16\n"
            "cmp r1, r12\n"
            "bne 2b\n"
            "mov r1, lr\n" EML_PART("r4", "r8") EML_PART("r5", "r9") EML_PART("r6", "r10") EML_PART("r7", "r11")
            "mov lr, r1\n"
            "ldr r2, [sp]\n"
            "cmp r1, r2\n"
            "bne 1b\n"
            "pop {r0, r1, r4-r7}\n"
            "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n"
            "pop {r4-r7, pc}\n" EML_CLOBBERS);
}
#else
#include_next "two_pixels.h"
#endif
