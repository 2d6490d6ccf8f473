typedef struct {
    int32_t re;
    int32_t im;
} eml_complex;

EML_INLINE eml_complex eml_load(const int32_t *at)
{
    eml_complex z;
#if defined(EML_DSP)
    __asm__ volatile("ldrd %0, %1, [%2]" : "=r"(z.re), "=r"(z.im) : "r"(at) : "memory");
#else
    z.re = at[0];
    z.im = at[1];
#endif
    return z;
}
