/* The one table of settings, which drives the flags, the variables, the INI file, the help and the reference. */
#pragma once

#include "config/values.h"

/* NULL past the end. */
const setting *setting_at(size_t index);

/* The first that has this name and one of these places, or NULL. */
const setting *setting_find(const char *name, unsigned places);

/* "--start-method" and "PET_START_METHOD" */
phrase setting_flag(const setting *self);
phrase setting_variable(const setting *self);

/* For the help: "-n, --ranks N", and what the setting does, with its default if it has one. */
phrase setting_synopsis(const setting *flag);
phrase setting_description(const setting *self);

/* Where a key of the file goes: "[job]". */
const char *setting_section(const setting *key);

const char *setting_group_title(setting_group group);
