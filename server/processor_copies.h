// The server is built for any processor of its family, so a hot routine has a copy for newer ones.
// Give it pointers, not spans: Clang 19 never emits the iterator's constructor for such a routine.

#pragma once

#if defined(__x86_64__) && !defined(GRADWIRE_ONE_COPY)
#define GW_FOR_EACH_PROCESSOR __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define GW_FOR_EACH_PROCESSOR
#endif
