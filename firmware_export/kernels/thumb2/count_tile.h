#include "naked.h"

#if defined(__thumb2__)
/* For each feature up to `end`, counts the positions whose output, shifted right, lies above its threshold.
 * An output is a number of `sums` plus three of `tripled`, whose taps lie `stride` apart. `positions` is a multiple of 4.
 * A feature is two numbers. The first has the three taps in 4 bits each, and then a bit that is set if the next feature
 * has the same taps and is counted with it. The second is the threshold.
 * r0 to r2 point to the taps and r3 to the sums, which end at r12. Adding r8 makes an output negative unless it counts,
 * and adding lr then does so for the next feature. r10 and r11 count down from `positions`. */
EML_NAKED void eml_count_tile(const int32_t *tripled EML_UNNAMED, int stride EML_UNNAMED,
                              const int32_t *sums EML_UNNAMED, int positions EML_UNNAMED, int shift EML_UNNAMED,
                              const int16_t *features EML_UNNAMED, const int16_t *end EML_UNNAMED,
                              int16_t *counts EML_UNNAMED)
{
#define EML_OUTPUT_AT(at) \
    "ldr r4, [r0" at "\n ldr r5, [r1" at "\n ldr r6, [r2" at "\n ldr r7, [r3" at "\n add r4, r5\n add r4, r6\n add r4, r7\n"
#define EML_FOR_ONE "add r4, r8\n sub r10, r10, r4, lsr #31\n"
#define EML_FOR_TWO EML_FOR_ONE "add r4, lr\n sub r11, r11, r4, lsr #31\n"
#define EML_FOUR(count) \
    EML_OUTPUT_AT(", #12]") count EML_OUTPUT_AT(", #8]") count EML_OUTPUT_AT(", #4]") count EML_OUTPUT_AT("], #16") count
#define EML_ALL(count) \
    "tst r10, #4\n bne 6f\n 5:\n" EML_FOUR(count) "6:\n" EML_FOUR(count) "cmp r3, r12\n bne 5b\n" \
    "add r0, sp, #52\n ldm r0, {r5-r7}\n" /* the feature, the features' end and the count */
#define EML_TAP(to, at) "ubfx " to ", r4, #" at ", #4\n mla " to ", " to ", r11, r7\n"
    __asm__(".syntax unified\n"
            "lsls r1, r1, #2\n"
            "add r12, r2, r3, lsl #2\n"
            "push {r0-r8, r10, r11, lr}\n" /* the other arguments are then at 48 */
            "ldr r5, [sp, #52]\n"
            "1:\n"
            "ldrh r4, [r5]\n ldrsh r8, [r5, #2]\n ldr r6, [sp, #48]\n"
            "ldr r7, [sp, #0]\n ldr r11, [sp, #4]\n ldr r3, [sp, #8]\n ldr r10, [sp, #12]\n"
            EML_TAP("r0", "0") EML_TAP("r1", "4") EML_TAP("r2", "8")
            "mvn r8, r8\n lsl r8, r8, r6\n"
            "lsrs r4, r4, #12\n"
            "bne 3f\n"
            EML_ALL(EML_FOR_ONE)
            "ldrh r0, [r7]\n add r0, r10\n strh r0, [r7], #2\n adds r5, #4\n"
            "2:\n"
            "str r5, [sp, #52]\n str r7, [sp, #60]\n"
            "cmp r5, r6\n"
            "bne 1b\n"
            "pop {r0-r8, r10, r11, pc}\n"
            "3:\n"
            "ldrsh r4, [r5, #6]\n mvns r4, r4\n lsls r4, r6\n sub lr, r4, r8\n mov r11, r10\n"
            EML_ALL(EML_FOR_TWO)
            "ldrh r0, [r7]\n ldrh r1, [r7, #2]\n add r0, r10\n add r1, r11\n"
            "strh r1, [r7, #2]\n strh r0, [r7], #4\n adds r5, #8\n"
            "b 2b\n" EML_CLOBBERS);
}
#else
#include_next "count_tile.h"
#endif
