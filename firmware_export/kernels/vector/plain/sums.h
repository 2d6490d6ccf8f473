/* A vector holds a sum of 32 bits for each of several outputs. The primitives in this folder say in plain C what those
 * of each family do. A family has its own number of lanes, and its own type and order of weights. */
typedef struct {
    int32_t lane[8];
} eml_sums_t;

EML_INLINE eml_sums_t eml_sums(const int32_t *from)
{
    eml_sums_t sums;
    __builtin_memcpy(&sums, from, sizeof sums);
    return sums;
}
