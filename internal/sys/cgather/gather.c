//go:build libpmem && cgo

#include "gather.h"

#include <libpmem.h>

enum { CACHE_LINE = 64 };

typedef struct {
	char *dst;
	const piece *pieces;
	size_t count;
} job;

static void copy_pieces(void *arg)
{
	const job *j = arg;
	char *dst = j->dst;

	for (size_t i = 0; i < j->count; i++) {
		piece p = j->pieces[i];
		unsigned flags = PMEM_F_MEM_NODRAIN;

		if (p.len == 0)
			continue;
		/* Whole lines are cheaper streamed, even below libpmem's own threshold. */
		if (((uintptr_t)dst | p.len) % CACHE_LINE == 0)
			flags |= PMEM_F_MEM_NONTEMPORAL;
		if (dst == p.data) /* which pmem_memmove would not flush */
			pmem_flush(dst, p.len);
		else
			pmem_memmove(dst, p.data, p.len, flags);
		dst += p.len;
	}
}

uintptr_t pmemkit_gather(char *dst, const char *list, size_t count, guard_func guard)
{
	job j = {dst, (const piece *)list, count};
	uintptr_t fault = 0;

	if (guard != NULL)
		fault = guard(copy_pieces, &j);
	else
		copy_pieces(&j);
	/* Even after a fault, so that no earlier store lands on top of a later write. */
	pmem_drain();
	return fault;
}

uintptr_t pmemkit_gather_short(char *dst, short_list list, size_t count, guard_func guard)
{
	return pmemkit_gather(dst, (const char *)list.pieces, count, guard);
}
