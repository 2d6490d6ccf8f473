#include <immintrin.h>

#define EML_PRIMITIVE EML_INLINE __attribute__((always_inline))
#if defined(EML_AVX512_VNNI)
#define EML_X86(name) _mm512_##name
typedef __m512i eml_bits_t;
#else
#define EML_X86(name) _mm256_##name
typedef __m256i eml_bits_t;
#endif
typedef int32_t eml_sums_t __attribute__((vector_size(sizeof(eml_bits_t))));

EML_PRIMITIVE eml_sums_t eml_sums(const void *from)
{
    eml_sums_t sums;
    __builtin_memcpy(&sums, from, sizeof sums);
    return sums;
}
