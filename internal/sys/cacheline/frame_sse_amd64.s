#include "go_asm.h"
#include "textflag.h"

// This routine is for CPUs without VPCLMULQDQ. CRC32Q reduces each line to 16 bytes, independently of
// the other lines, and PCLMULQDQ folds those together. The two run on different ports.
//
// Throughout, AX is the running CRC of the CX bytes' predecessors, and SI points at those bytes.

// Below this many bytes, one chain of CRC32Q is done sooner.
#define FOLD_MIN 128

// SUM48 adds the CRC of the 48 bytes at p, from AX, to the 16 that follow them in rest. It clears AX.
#define SUM48(p, rest) \
	CRC32Q (p), AX; \
	CRC32Q 8(p), AX; \
	CRC32Q 16(p), AX; \
	CRC32Q 24(p), AX; \
	CRC32Q 32(p), AX; \
	CRC32Q 40(p), AX; \
	MOVQ   AX, X6; \
	PXOR   X6, rest; \
	XORL   AX, AX

// Each STREAM_LINE macro copies a line to DI, and leaves in rest 16 bytes that add as much to the CRC.
// The caller may be changing data, so each byte is loaded once. CRC32Q, which cannot read a vector
// register, reads a copy on the stack at R11.
#define STREAM_LINE_SSE(rest) \
	MOVOU  (SI), X7; \
	MOVOU  16(SI), X8; \
	MOVOU  32(SI), X9; \
	MOVOU  48(SI), rest; \
	MOVO   X7, (R11); \
	MOVO   X8, 16(R11); \
	MOVO   X9, 32(R11); \
	MOVNTO X7, (DI); \
	MOVNTO X8, 16(DI); \
	MOVNTO X9, 32(DI); \
	MOVNTO rest, 48(DI); \
	SUM48(R11, rest); \
	ADDQ   $64, SI; \
	ADDQ   $64, DI

// Z16 has no SSE alias, so it mixes with SSE instructions at no cost.
#define STREAM_LINE_AVX512(rest) \
	VMOVDQU64 (SI), Z16; \
	VMOVDQA64 Z16, (R11); \
	VMOVNTDQ  Z16, (DI); \
	MOVO      48(R11), rest; \
	SUM48(R11, rest); \
	ADDQ      $64, SI; \
	ADDQ      $64, DI

// CARRY moves sum forward by the multipliers in X4, and adds next.
#define CARRY(sum, next) \
	MOVO      sum, X5; \
	PCLMULQDQ $0x00, X4, X5; \
	PCLMULQDQ $0x11, X4, sum; \
	PXOR      next, X5; \
	PXOR      X5, sum

// FOLD gives LINE every whole line, of at least two. The other arguments name its labels.
#define FOLD(LINE, pair, paired, reduce) \
	LINE(X0); \
	LINE(X1); \
	MOVOU  ·multipliers+0(SB), X4; \
	SUBQ   $256, CX; \
	JCS    paired; \
pair: \
	LINE(X2); \
	LINE(X3); \
	CARRY(X0, X2); \
	CARRY(X1, X3); \
	SUBQ   $128, CX; \
	JCC    pair; \
paired: \
	MOVOU  ·multipliers+16(SB), X4; \
	CARRY(X0, X1); \
	TESTB  $64, CX; \
	JZ     reduce; \
	LINE(X2); \
	CARRY(X0, X2); \
reduce: \
	ANDL   $63, CX; \
	MOVQ   X0, BX; \
	PEXTRQ $1, X0, DX; \
	CRC32Q BX, AX; \
	CRC32Q DX, AX

// WORDS consumes all that is left, and has STORE put it at DI, with zeros to the end of a word.
// The other arguments name its labels.
#define WORDS(STORE, word, four, two, one, last, done) \
	SUBQ    $8, CX; \
	JCS     four; \
word: \
	MOVQ    (SI), BX; \
	CRC32Q  BX, AX; \
	STORE   BX, (DI); \
	ADDQ    $8, SI; \
	ADDQ    $8, DI; \
	SUBQ    $8, CX; \
	JCC     word; \
four: \
	ANDL    $7, CX; \
	JZ      done; \
	MOVL    CX, R12; \
	XORL    BX, BX; \
	XORL    CX, CX; \
	TESTB   $4, R12; \
	JZ      two; \
	MOVL    (SI), BX; \
	CRC32L  BX, AX; \
	ADDQ    $4, SI; \
	ADDL    $32, CX; \
two: \
	TESTB   $2, R12; \
	JZ      one; \
	MOVWLZX (SI), DX; \
	CRC32W  DX, AX; \
	SHLQ    CX, DX; \
	ORQ     DX, BX; \
	ADDQ    $2, SI; \
	ADDL    $16, CX; \
one: \
	TESTB   $1, R12; \
	JZ      last; \
	MOVBLZX (SI), DX; \
	CRC32B  DX, AX; \
	SHLQ    CX, DX; \
	ORQ     DX, BX; \
last: \
	STORE   BX, (DI); \
	ADDQ    $8, DI; \
done:

#define STREAM_WORD(from, to) \
	MOVQ    from, BX; \
	MOVNTIQ BX, to

// func storeFrameSSE(dst *byte, header *[FrameHeader]byte, data []byte, seed uint32, fence bool)
TEXT ·storeFrameSSE(SB), NOSPLIT, $160-45
	MOVQ dst+0(FP), R8
	MOVQ header+8(FP), R9
	MOVQ data_base+16(FP), SI
	MOVQ data_len+24(FP), R10
	MOVL seed+40(FP), AX
	LEAQ 95(SP), R11
	ANDQ $-64, R11
	NOTL AX

	CRC32L 4(R9), AX
	CRC32Q 8(R9), AX
	CRC32Q 16(R9), AX
	CRC32Q 24(R9), AX

	// The data that shares the header's line waits in the 32 bytes below R11.
	LEAQ    -32(R11), DI
	MOVQ    $0, (DI)
	MOVQ    $0, 8(DI)
	MOVQ    $0, 16(DI)
	MOVQ    $0, 24(DI)
	MOVL    $32, CX
	CMPQ    R10, CX
	CMOVQCS R10, CX
	SUBQ    CX, R10
	WORDS(MOVQ, headword, headfour, headtwo, headone, headlast, headdone)

	LEAQ 64(R8), DI
	MOVQ R10, CX
	CMPQ CX, $FOLD_MIN
	JCS  rest
	CMPB ·active+level_store(SB), $const_storeAVX512
	JEQ  avx512
	FOLD(STREAM_LINE_SSE, pair, paired, reduce)
	JMP  rest

avx512:
	FOLD(STREAM_LINE_AVX512, widepair, widepaired, widereduce)

rest:
	WORDS(MOVNTIQ, word, four, two, one, last, done)
	XORL BX, BX

pad:
	TESTB   $63, DI
	JZ      head
	MOVNTIQ BX, (DI)
	ADDQ    $8, DI
	JMP     pad

head:
	// The header's line goes last, as it holds the CRC.
	NOTL    AX
	MOVL    4(R9), BX
	SHLQ    $32, BX
	ORQ     BX, AX
	MOVNTIQ AX, (R8)
	STREAM_WORD(8(R9), 8(R8))
	STREAM_WORD(16(R9), 16(R8))
	STREAM_WORD(24(R9), 24(R8))
	STREAM_WORD(-32(R11), 32(R8))
	STREAM_WORD(-24(R11), 40(R8))
	STREAM_WORD(-16(R11), 48(R8))
	STREAM_WORD(-8(R11), 56(R8))
	CMPB    fence+44(FP), $0
	JEQ     unfenced
	SFENCE

unfenced:
	RET
