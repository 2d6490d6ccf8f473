/* The assembly of eml_winograd_products for a pair of channels. EML_FIRST starts the sums, and EML_NEXT adds to them. */
#define EML_FIRST(sum, weight, input) "smuad " sum ", " weight ", " input "\n"
#define EML_NEXT(sum, weight, input) "smlad " sum ", " weight ", " input ", " sum "\n"
#define EML_WINOGRAD_STEP(how) \
    "ldr r3, [r1, #4]\n ldr r2, [r1], #8\n ldr lr, [r0, #4]\n ldr r12, [r0], #16\n" \
    how("r4", "r12", "r2") how("r8", "r12", "r3") how("r5", "lr", "r2") how("r9", "lr", "r3") \
    "ldrd r12, lr, [r0, #-8]\n" \
    how("r6", "r12", "r2") how("r10", "r12", "r3") how("r7", "lr", "r2") how("r11", "lr", "r3")
