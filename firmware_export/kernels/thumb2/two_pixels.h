#include "naked.h"

#if !defined(EML_KEEP_R9)
/* For each of `outputs` outputs, its sum of weight * input for one pixel and then for the other.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * A word of `column` has an input of both pixels, so one multiplication gives both products. Of r4 to r11, the even
 * registers add up whole words, and the odd ones their upper halves: the second pixel's sums, which tell the first's. */
EML_NAKED void eml_two_pixels(const uint8_t *weights EML_UNNAMED, const int32_t *column EML_UNNAMED,
                              int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_PRODUCTS(weight, words, upper) \
    "mul " weight ", r2, " weight "\n add " words ", " weight "\n add " upper ", " upper ", " weight ", lsr #16\n"
#define EML_INPUT(input, at) \
    "ldr r2, [r1, #4*" input "]\n ldrb r3, [r0, #" at "]\n ldrb r12, [r0, #" at "+1]\n" \
    EML_PRODUCTS("r3", "r4", "r5") EML_PRODUCTS("r12", "r6", "r7") \
    "ldrb r3, [r0, #" at "+4]\n ldrb r12, [r0, #" at "+5]\n" \
    EML_PRODUCTS("r3", "r8", "r9") EML_PRODUCTS("r12", "r10", "r11")
    __asm__("push {r4-r11, lr}\n"
            "ldr r4, [sp, #36]\n"
            "add lr, r1, r3, lsl #2\n" /* the column's end */
            "add r3, r2, r4, lsl #3\n"
            "push {r1-r3}\n" /* the column, the sums and their end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "mov r8, r4\n mov r9, r4\n mov r10, r4\n mov r11, r4\n"
            "2:\n" EML_INPUT("0", "0") EML_INPUT("1", "8") EML_INPUT("2", "2")
            EML_INPUT("3", "10")
            "adds r0, #16\n adds r1, #16\n"
            "cmp r1, lr\n"
            "bne 2b\n"
            "sub r4, r4, r5, lsl #16\n sub r6, r6, r7, lsl #16\n sub r8, r8, r9, lsl #16\n sub r10, r10, r11, lsl #16\n"
            "ldm sp, {r1-r3}\n"
            "stm r2!, {r4-r11}\n"
            "str r2, [sp, #4]\n"
            "cmp r2, r3\n"
            "bne 1b\n"
            "add sp, #12\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#else
#include_next "two_pixels.h"
#endif
