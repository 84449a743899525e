/* The library's version, which the build defines. */
#include "rankrun.h"

const char *rankrun_version(void)
{
    return RANKRUN_VERSION_STRING;
}
