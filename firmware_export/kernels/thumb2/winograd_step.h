/* The assembly of eml_winograd_products for a pair of channels. EML_FIRST starts the sums, and EML_NEXT adds to them. */
#define EML_FIRST(sum, weight, input) "mul " sum ", " weight ", " input "\n"
#define EML_NEXT(sum, weight, input) "mla " sum ", " weight ", " input ", " sum "\n"
#define EML_ONE_CHANNEL(how, at) \
    "ldrsh r2, [r1, #" at "]\n ldrsh r3, [r1, #" at "+4]\n ldrsh r12, [r0, #" at "]\n ldrsh lr, [r0, #" at "+4]\n" \
    how("r4", "r12", "r2") how("r8", "r12", "r3") how("r5", "lr", "r2") how("r9", "lr", "r3") \
    "ldrsh r12, [r0, #" at "+8]\n ldrsh lr, [r0, #" at "+12]\n" \
    how("r6", "r12", "r2") how("r10", "r12", "r3") how("r7", "lr", "r2") how("r11", "lr", "r3")
#define EML_WINOGRAD_STEP(how) EML_ONE_CHANNEL(how, "0") EML_ONE_CHANNEL(EML_NEXT, "2") "add r0, #16\n add r1, #8\n"
