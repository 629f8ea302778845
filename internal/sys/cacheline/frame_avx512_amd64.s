#include "textflag.h"

// Throughout, AX is the running CRC of the CX bytes' predecessors, and SI points at those bytes.
// Only Z16 and above are used: they have no SSE aliases, and so need no VZEROUPPER.

// Below this many bytes, CRC32Q is done before the vectors have been reduced.
#define FOLD_MIN 256

// CARRY moves sum forward by the multipliers in Z19, and adds next.
#define CARRY(sum, next) \
	VPCLMULQDQ $0x00, Z19, sum, Z22; \
	VPCLMULQDQ $0x11, Z19, sum, sum; \
	VPTERNLOGQ $0x96, next, Z22, sum

// FOLD consumes every whole line, of at least two, and gives each to EMIT.
#define FOLD(EMIT) \
	VMOVD           AX, X18; \
	VMOVDQU64       (SI), Z16; \
	VMOVDQU64       64(SI), Z17; \
	EMIT(Z16); \
	EMIT(Z17); \
	VPXORQ          Z18, Z16, Z16; \
	VBROADCASTI32X4 ·multipliers+0(SB), Z19; \
	ADDQ            $128, SI; \
	SUBQ            $128, CX; \
pair: \
	VMOVDQU64       (SI), Z20; \
	VMOVDQU64       64(SI), Z21; \
	EMIT(Z20); \
	EMIT(Z21); \
	CARRY(Z16, Z20); \
	CARRY(Z17, Z21); \
	ADDQ            $128, SI; \
	SUBQ            $128, CX; \
	CMPQ            CX, $128; \
	JCC             pair; \
	VBROADCASTI32X4 ·multipliers+16(SB), Z19; \
	CARRY(Z16, Z17); \
	CMPQ            CX, $64; \
	JCS             reduce; \
	VMOVDQU64       (SI), Z20; \
	EMIT(Z20); \
	CARRY(Z16, Z20); \
	ADDQ            $64, SI; \
	SUBQ            $64, CX; \
reduce: \
	VMOVDQU64       ·multipliers+32(SB), Z19; \
	VEXTRACTI32X4   $3, Z16, X20; \
	CARRY(Z16, Z20); \
	VEXTRACTI32X4   $1, Z16, X20; \
	VEXTRACTI32X4   $2, Z16, X21; \
	VPTERNLOGQ      $0x96, X21, X20, X16; \
	VMOVQ           X16, BX; \
	VPEXTRQ         $1, X16, DX; \
	XORL            AX, AX; \
	CRC32Q          BX, AX; \
	CRC32Q          DX, AX

// SCALAR consumes all that is left.
#define SCALAR \
	SUBQ   $32, CX; \
	JCS    words; \
quads: \
	CRC32Q (SI), AX; \
	CRC32Q 8(SI), AX; \
	CRC32Q 16(SI), AX; \
	CRC32Q 24(SI), AX; \
	ADDQ   $32, SI; \
	SUBQ   $32, CX; \
	JCC    quads; \
words: \
	TESTB  $16, CX; \
	JZ     eight; \
	CRC32Q (SI), AX; \
	CRC32Q 8(SI), AX; \
	ADDQ   $16, SI; \
eight: \
	TESTB  $8, CX; \
	JZ     four; \
	CRC32Q (SI), AX; \
	ADDQ   $8, SI; \
four: \
	TESTB  $4, CX; \
	JZ     two; \
	CRC32L (SI), AX; \
	ADDQ   $4, SI; \
two: \
	TESTB  $2, CX; \
	JZ     one; \
	CRC32W (SI), AX; \
	ADDQ   $2, SI; \
one: \
	TESTB  $1, CX; \
	JZ     summed; \
	CRC32B (SI), AX; \
summed: \
	NOTL   AX

#define DISCARD(line)

#define STREAM(line) \
	VMOVNTDQ line, (DI); \
	ADDQ     $64, DI

// LOAD_PART loads the n bytes at SI, from 1 to 63, and zeroes the rest of line. A masked load is very
// slow if what it leaves out lies in an absent page, so near a page's end it leaves out what is before SI.
#define LOAD_PART(n, line, back, loaded) \
	MOVQ          $-1, R10; \
	LEAL          63(SI), R12; \
	XORL          SI, R12; \
	TESTL         $4096, R12; \
	JNZ           back; \
	BZHIQ         n, R10, R10; \
	KMOVQ         R10, K1; \
	VMOVDQU8.Z    (SI), K1, line; \
	JMP           loaded; \
back: \
	SHRXQ         n, R10, R10; \
	NOTQ          R10; \
	KMOVQ         R10, K1; \
	VMOVDQU8.Z    -64(SI)(n*1), K1, line; \
	VPCOMPRESSB.Z line, K1, line; \
loaded:

// func checksum(crc uint32, p []byte) uint32
TEXT ·checksum(SB), NOSPLIT, $0-36
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	NOTL AX
	CMPQ CX, $FOLD_MIN
	JCS  rest
	FOLD(DISCARD)

rest:
	SCALAR
	MOVL AX, ret+32(FP)
	RET

// The caller may be changing data, so each byte is loaded once. CRC32Q, which cannot read a vector
// register, reads a copy on the stack at R11: FOLD_MIN bytes that start on a line.
//
// func storeFrameAVX512(dst *byte, header *[FrameHeader]byte, data []byte, seed uint32, fence bool)
TEXT ·storeFrameAVX512(SB), NOSPLIT, $320-45
	MOVQ dst+0(FP), R8
	MOVQ header+8(FP), R9
	MOVQ data_base+16(FP), SI
	MOVQ data_len+24(FP), CX
	MOVL seed+40(FP), AX
	LEAQ 64(R8), DI
	LEAQ 63(SP), R11
	ANDQ $-64, R11
	NOTL AX

	// The header was just written in words, and a wider load would wait for those stores.
	CRC32L 4(R9), AX
	CRC32Q 8(R9), AX
	CRC32Q 16(R9), AX
	CRC32Q 24(R9), AX
	CMPQ   CX, $32
	JCS    tiny

	// Y24 is the data that shares the header's line.
	VMOVDQU64 (SI), Y24
	VMOVDQA64 Y24, (R11)
	CRC32Q    (R11), AX
	CRC32Q    8(R11), AX
	CRC32Q    16(R11), AX
	CRC32Q    24(R11), AX
	ADDQ      $32, SI
	SUBQ      $32, CX
	CMPQ      CX, $FOLD_MIN
	JCS       rest
	FOLD(STREAM)

rest:
	MOVQ R11, BX
	MOVQ CX, DX

line:
	CMPQ      DX, $64
	JCS       ragged
	VMOVDQU64 (SI), Z20
	VMOVDQA64 Z20, (BX)
	STREAM(Z20)
	ADDQ      $64, SI
	ADDQ      $64, BX
	SUBQ      $64, DX
	JMP       line

tiny:
	VPXORQ    Y24, Y24, Y24
	TESTQ     CX, CX
	JZ        sum
	LOAD_PART(CX, Z24, tinyback, tinyloaded)
	VMOVDQA64 Y24, (R11)
	JMP       sum

ragged:
	TESTQ     DX, DX
	JZ        sum
	LOAD_PART(DX, Z20, raggedback, raggedloaded)
	VMOVDQA64 Z20, (BX)
	STREAM(Z20)

sum:
	MOVQ R11, SI
	SCALAR

	// The header's line goes last, as it holds the CRC.
	VMOVD        AX, X16
	VPINSRD      $1, 4(R9), X16, X16
	VPINSRQ      $1, 8(R9), X16, X16
	VMOVQ        16(R9), X17
	VPINSRQ      $1, 24(R9), X17, X17
	VINSERTI32X4 $1, X17, Y16, Y16
	VINSERTI64X4 $1, Y24, Z16, Z16
	VMOVNTDQ     Z16, (R8)
	CMPB         fence+44(FP), $0
	JEQ          unfenced
	SFENCE

unfenced:
	RET
