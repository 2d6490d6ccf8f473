/* The square root of x >= 0, rounded down. */
static int32_t eml_sqrt(int32_t x)
{
    uint32_t rest = (uint32_t)x;
    uint32_t root = 0U;
    for (uint32_t bit = (uint32_t)1 << 30; bit != 0U; bit >>= 2) {
        const uint32_t trial = root + bit;
        root >>= 1;
        if (rest >= trial) {
            rest -= trial;
            root += bit;
        }
    }
    return (int32_t)root;
}
