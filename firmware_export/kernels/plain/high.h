/* x * (1 + less / 2^32), for a `less` below 0: any factor from a half up to 1. With `half` at 0 it is rounded down, and
 * with `half` at 1 it is rounded half up. */
EML_INLINE int32_t eml_high(int32_t x, int32_t less, int32_t half)
{
    return x + (int32_t)((((int64_t)x * less) + ((int64_t)half << 31)) >> 32);
}
