/* An unsigned weight in flash times an unsigned byte. */
EML_INLINE int32_t eml_times(const uint8_t *weight, uint8_t x)
{
    const unsigned int factor = (unsigned int)EML_READ_LOW(weight[0]);
    const unsigned int product = factor * x; /* on an AVR it has 16 bits, which is enough */
    return (int32_t)product;
}
