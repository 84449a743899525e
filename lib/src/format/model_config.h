/* Reads the config.json that transformers keeps beside a model's weights. */
#pragma once

#include "format/path.h"

/* Gives the file that "transformers_weights" names, relative to `folder`, or "" if there is no such setting. */
rankrun_status model_config_find_weights(const char *folder, file_path *name);
