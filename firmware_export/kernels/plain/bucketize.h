/* How many of the rising edges are at or below x. */
static int32_t eml_bucketize(const int32_t *edges, int32_t count, int32_t x)
{
    int32_t below = 0;
    int32_t above = count;
    while (below < above) {
        const int32_t middle = (below + above) >> 1;
        if (EML_READ_LOW(edges[middle]) <= x) {
            below = middle + 1;
        } else {
            above = middle;
        }
    }
    return below;
}
