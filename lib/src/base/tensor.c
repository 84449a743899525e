/* The names and sizes of dtypes and policies, and the size of a tensor. */
#include "base/tensor.h"

#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/size.h"

static const struct {
    const char *name;
    int bits;
} dtypes[] = {
    [RANKRUN_BOOL] = {"BOOL", 8},
    [RANKRUN_U8] = {"U8", 8},
    [RANKRUN_I8] = {"I8", 8},
    [RANKRUN_U16] = {"U16", 16},
    [RANKRUN_I16] = {"I16", 16},
    [RANKRUN_U32] = {"U32", 32},
    [RANKRUN_I32] = {"I32", 32},
    [RANKRUN_U64] = {"U64", 64},
    [RANKRUN_I64] = {"I64", 64},
    [RANKRUN_F16] = {"F16", 16},
    [RANKRUN_BF16] = {"BF16", 16},
    [RANKRUN_F32] = {"F32", 32},
    [RANKRUN_F64] = {"F64", 64},
    [RANKRUN_C64] = {"C64", 64},
    [RANKRUN_F8_E5M2] = {"F8_E5M2", 8},
    [RANKRUN_F8_E4M3] = {"F8_E4M3", 8},
    [RANKRUN_F8_E8M0] = {"F8_E8M0", 8},
    [RANKRUN_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8},
    [RANKRUN_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8},
    [RANKRUN_F6_E2M3] = {"F6_E2M3", 6},
    [RANKRUN_F6_E3M2] = {"F6_E3M2", 6},
    [RANKRUN_F4] = {"F4", 4},
};

static const char *const policies[] = {
    [RANKRUN_CONFIGURED] = "configured", [RANKRUN_COW] = "cow",       [RANKRUN_CLONE] = "clone",
    [RANKRUN_READONLY] = "readonly",     [RANKRUN_SHARED] = "shared",
};

const char *rankrun_dtype_name(rankrun_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].name : NULL;
}

int rankrun_dtype_bits(rankrun_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].bits : 0;
}

const char *rankrun_policy_name(rankrun_policy policy)
{
    return (size_t)policy < COUNT_OF(policies) ? policies[policy] : NULL;
}

bool dtype_parse(const char *name, rankrun_dtype *dtype)
{
    for (size_t i = RANKRUN_BOOL; i < COUNT_OF(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            *dtype = (rankrun_dtype)i;
            return true;
        }
    }
    return false;
}

bool policy_parse(const char *name, rankrun_policy *policy)
{
    for (size_t i = RANKRUN_COW; i < COUNT_OF(policies); i++) {
        if (strcmp(name, policies[i]) == 0) {
            *policy = (rankrun_policy)i;
            return true;
        }
    }
    return false;
}

rankrun_status tensor_measure(rankrun_dtype dtype, int ndim, const int64_t *shape, uint64_t *nbytes)
{
    uint64_t bits = (uint64_t)rankrun_dtype_bits(dtype);
    if (bits == 0)
        return error_set(RANKRUN_E_INVALID, "%d is not a dtype", (int)dtype);
    if (ndim > TENSOR_MAX_DIMS)
        return error_set(RANKRUN_E_LIMIT, "it has %d dimensions, and the limit is %d", ndim, TENSOR_MAX_DIMS);
    if (ndim < 0 || (ndim > 0 && !shape))
        return error_set(RANKRUN_E_INVALID, "it has %d dimensions and %s shape", ndim, shape ? "a" : "no");

    bool fits = true, empty = false;
    for (int i = 0; i < ndim; i++) {
        if (shape[i] < 0)
            return error_set(RANKRUN_E_INVALID, "dimension %d of its shape is negative", i);
        empty |= shape[i] == 0;
        fits &= size_multiply(bits, (uint64_t)shape[i], &bits);
    }
    if (!fits && !empty)
        return error_set(RANKRUN_E_LIMIT, "its shape is too large for any memory");
    if (bits % 8 != 0)
        return error_set(RANKRUN_E_INVALID, "its %s elements do not fill whole bytes", rankrun_dtype_name(dtype));
    *nbytes = bits / 8;
    return RANKRUN_OK;
}

bool tensor_can_tie(const tensor_info *a, const tensor_info *b)
{
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0);
}

static int compare_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const tensor_info *)tensor)->name);
}

long tensor_find(const tensor_info *tensors, size_t count, const char *name)
{
    const tensor_info *found = count ? bsearch(name, tensors, count, sizeof *tensors, compare_name) : NULL;
    return found ? found - tensors : -1;
}
