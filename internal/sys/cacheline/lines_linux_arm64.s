#include "go_asm.h"
#include "textflag.h"

#define FULL_SYSTEM $15

// LOAD_LEVEL readies R8 and R9 for CLEAN_LINE.
#define LOAD_LEVEL \
	MOVBU ·active+level_flush(SB), R8 \
	MOVD  ·stride(SB), R9

// CLEAN_LINE writes back the Size bytes at the aligned address in r, and leaves
// r just past them.
#define CLEAN_LINE(r) \
	CBZ R8, 3(PC)          \
	DC  CVAP, r            \
	B   2(PC)              \
	DC  CVAC, r            \
	ADD R9, r              \
	TST $(const_Size-1), r \
	BNE -6(PC)

// func storeLines(dst, src *byte, n int, head, tail *byte, fence bool)
TEXT ·storeLines(SB), NOSPLIT, $0-41
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R2
	LOAD_LEVEL
	CBZ  R2, firstedge

line:
	VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16]
	FSTPQ  (F0, F1), (R0)
	FSTPQ  (F2, F3), 32(R0)
	CLEAN_LINE(R0)
	SUB    $const_Size, R2
	CBNZ   R2, line

firstedge:
	MOVD head+24(FP), R0
	CBZ  R0, lastedge
	BIC  $(const_Size-1), R0
	CLEAN_LINE(R0)

lastedge:
	MOVD tail+32(FP), R0
	CBZ  R0, flushed
	BIC  $(const_Size-1), R0
	CLEAN_LINE(R0)

flushed:
	MOVBU fence+40(FP), R3
	CBZ   R3, done
	DSB   FULL_SYSTEM

done:
	RET

// func flushLines(p *byte, n int, fence bool) (covered int)
TEXT ·flushLines(SB), NOSPLIT, $0-32
	MOVD p+0(FP), R0
	MOVD n+8(FP), R2
	LOAD_LEVEL
	ADD  R0, R2, R1          // the end
	BIC  $(const_Size-1), R0 // the line to flush
	MOVD R0, R4              // the first line
	CBZ  R2, flushed

line:
	CLEAN_LINE(R0)
	CMP R1, R0
	BLO line

flushed:
	MOVBU fence+16(FP), R3
	CBZ   R3, done
	DSB   FULL_SYSTEM

done:
	SUB  R4, R0
	MOVD R0, covered+24(FP)
	RET

// func storeFence()
TEXT ·storeFence(SB), NOSPLIT, $0-0
	DSB FULL_SYSTEM
	RET

// func cacheType() uint64
TEXT ·cacheType(SB), NOSPLIT, $0-8
	MRS  CTR_EL0, R0
	MOVD R0, ret+0(FP)
	RET

// func mainID() uint64
TEXT ·mainID(SB), NOSPLIT, $0-8
	MRS  MIDR_EL1, R0
	MOVD R0, ret+0(FP)
	RET
