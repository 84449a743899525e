/* Reads the exception that a Python rank recorded in its error file. */
#pragma once

#include "base/text.h"

/* Its first line, quoted; or "" if the descriptor is -1 or the file has none. */
phrase exception_read(int error_file_fd);
