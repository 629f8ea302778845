//go:build libpmem && cgo

#include "guard.h"

#include <libpmem.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

/* The initial-exec model never allocates, so a signal handler may use it. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

static THREAD_LOCAL sigjmp_buf *volatile landing; /* set during a guarded call */
static THREAD_LOCAL volatile uintptr_t fault_address;
static struct sigaction previous;

static void on_sigbus(int sig, siginfo_t *info, void *context)
{
	sigjmp_buf *target = landing;

	/* A positive code means that the kernel sent it, not kill(2). */
	if (target != NULL && info->si_code > 0 && info->si_code != BUS_MCEERR_AO) {
		landing = NULL;
		fault_address = info->si_addr != NULL ? (uintptr_t)info->si_addr : UINTPTR_MAX;
		/* Restoring the mask here spares each sigsetjmp a system call. */
		pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
		siglongjmp(*target, 1);
	}
	if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
		sigaction(sig, &previous, NULL);
		raise(sig);
	} else if (previous.sa_flags & SA_SIGINFO) {
		previous.sa_sigaction(sig, info, context);
	} else {
		previous.sa_handler(sig);
	}
}

void pmemkit_guard_install(void)
{
	/* Go's handler needs the alternate stack, and every signal blocked. */
	struct sigaction action = {
		.sa_sigaction = on_sigbus,
		.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART,
	};

	sigfillset(&action.sa_mask);
	sigaction(SIGBUS, NULL, &previous);
	sigaction(SIGBUS, &action, NULL);
}

uintptr_t pmemkit_guard_copy(char *dst, const char *src, size_t n, unsigned flags)
{
	sigjmp_buf here;

	if (sigsetjmp(here, 0) != 0)
		return fault_address;
	landing = &here;
	if (dst == src) /* which pmem_memmove would not flush */
		pmem_flush(dst, n);
	pmem_memmove(dst, src, n, flags);
	landing = NULL;
	return 0;
}

uintptr_t pmemkit_guard_persist(const char *base, const int64_t *ranges, size_t count)
{
	sigjmp_buf here;

	if (sigsetjmp(here, 0) != 0)
		return fault_address;
	landing = &here;
	for (size_t i = 0; i < count; i++)
		pmem_flush(base + ranges[2 * i], ranges[2 * i + 1]);
	landing = NULL;
	pmem_drain();
	return 0;
}

uintptr_t pmemkit_guard_run(void (*work)(void *), void *arg)
{
	sigjmp_buf here;

	if (sigsetjmp(here, 0) != 0)
		return fault_address;
	landing = &here;
	work(arg);
	landing = NULL;
	return 0;
}
