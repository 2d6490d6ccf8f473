EML_INLINE int32_t eml_abs(int32_t x)
{
    return (x < 0) ? -x : x;
}
