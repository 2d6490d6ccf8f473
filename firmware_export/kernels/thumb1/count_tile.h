#include "naked.h"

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
#define EML_ADD_TWO(from) "ldm " from "!, {r6, r7}\n adds r4, r4, r6\n adds r5, r5, r7\n"
#define EML_TWO_OUTPUTS "ldm r3!, {r4, r5}\n" EML_ADD_TWO("r0") EML_ADD_TWO("r1") EML_ADD_TWO("r2")
#define EML_COUNT(by, count) \
    "add r4, " by "\n asrs r6, r4, #31\n add " count ", r6\n add r5, " by "\n asrs r6, r5, #31\n add " count ", r6\n"
#define EML_FOR_ONE EML_TWO_OUTPUTS EML_COUNT("r8", "r10")
#define EML_FOR_TWO EML_FOR_ONE EML_COUNT("lr", "r11")
#define EML_TAP(to, up) "lsls " to ", r4, #" up "\n lsrs " to ", " to ", #28\n muls " to ", r7, " to "\n adds " to ", " to ", r3\n"
#define EML_MINUS_LIMIT(to, at) "ldrh " to ", [r5, #" at "]\n sxth " to ", " to "\n mvns " to ", " to "\n lsls " to ", r6\n"
#define EML_KEEP(count, at) "ldrh r0, [r6, #" at "]\n add r0, " count "\n strh r0, [r6, #" at "]\n"
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "mov r4, r8\n mov r5, r10\n mov r6, r11\n"
            "lsls r1, r1, #2\n"
            "lsls r7, r3, #2\n adds r7, r7, r2\n mov r12, r7\n"
            "push {r0-r6}\n" /* the first four arguments, r8, r10 and r11; the other arguments are at 48 */
            "ldr r5, [sp, #52]\n"
            "1:\n"
            "ldrh r4, [r5]\n"
            "ldr r3, [sp, #0]\n ldr r7, [sp, #4]\n"
            EML_TAP("r0", "28") EML_TAP("r1", "24") EML_TAP("r2", "20")
            "ldr r6, [sp, #48]\n" EML_MINUS_LIMIT("r7", "2") "mov r8, r7\n"
            "ldr r3, [sp, #12]\n mov r10, r3\n"
            "lsrs r4, r4, #12\n"
            "bne 4f\n"
            "ldr r3, [sp, #8]\n"
            "2:\n" EML_FOR_ONE EML_FOR_ONE
            "cmp r3, r12\n"
            "bne 2b\n"
            "ldr r6, [sp, #60]\n" EML_KEEP("r10", "0") "adds r6, #2\n"
            "ldr r5, [sp, #52]\n adds r5, #4\n"
            "3:\n"
            "str r6, [sp, #60]\n str r5, [sp, #52]\n"
            "ldr r0, [sp, #56]\n"
            "cmp r5, r0\n"
            "bne 1b\n"
            "pop {r0-r6}\n"
            "mov r8, r4\n mov r10, r5\n mov r11, r6\n"
            "pop {r4-r7, pc}\n"
            "4:\n"
            "mov r11, r3\n" EML_MINUS_LIMIT("r4", "6") "subs r4, r4, r7\n mov lr, r4\n"
            "ldr r3, [sp, #8]\n"
            "5:\n" EML_FOR_TWO EML_FOR_TWO
            "cmp r3, r12\n"
            "bne 5b\n"
            "ldr r6, [sp, #60]\n" EML_KEEP("r10", "0") EML_KEEP("r11", "2") "adds r6, #4\n"
            "ldr r5, [sp, #52]\n adds r5, #8\n"
            "b 3b\n" EML_CLOBBERS);
}
