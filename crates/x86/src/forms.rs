//! The vector instructions that we emit, each in all its sizes and both encodings.
//!
//! Naming the encodings outright keeps the assembler from choosing one that drops a mask.

use iced_x86::Code;

/// One vector instruction, by the codes of its smallest size. The larger sizes follow those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    smallest_bytes: usize,
    vex: Code,
    evex: Code,
}

impl Form {
    pub fn code(self, bytes: usize, evex: bool) -> Code {
        let smallest = if evex { self.evex } else { self.vex };
        assert!(smallest != Code::INVALID, "{self:?} is not in this instruction set");
        let doublings = bytes.ilog2() - self.smallest_bytes.ilog2();
        let code =
            Code::try_from(smallest as usize + doublings as usize).expect("a larger size follows");
        debug_assert_eq!(code.mnemonic(), smallest.mnemonic());
        code
    }
}

macro_rules! forms {
    ($($name:ident: $smallest_bytes:literal, $vex:ident, $evex:ident;)*) => {$(
        pub(crate) const $name: Form =
            Form { smallest_bytes: $smallest_bytes, vex: Code::$vex, evex: Code::$evex };
    )*};
}

forms! {
    PMADDWD: 16, VEX_Vpmaddwd_xmm_xmm_xmmm128, EVEX_Vpmaddwd_xmm_k1z_xmm_xmmm128;
    PDPBUSD: 16, INVALID, EVEX_Vpdpbusd_xmm_k1z_xmm_xmmm128b32;
    DPBF16PS: 16, INVALID, EVEX_Vdpbf16ps_xmm_k1z_xmm_xmmm128b32;
    ADDPS: 16, VEX_Vaddps_xmm_xmm_xmmm128, EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32;
    ADDPD: 16, VEX_Vaddpd_xmm_xmm_xmmm128, EVEX_Vaddpd_xmm_k1z_xmm_xmmm128b64;
    SUBPS: 16, VEX_Vsubps_xmm_xmm_xmmm128, EVEX_Vsubps_xmm_k1z_xmm_xmmm128b32;
    SUBPD: 16, VEX_Vsubpd_xmm_xmm_xmmm128, EVEX_Vsubpd_xmm_k1z_xmm_xmmm128b64;
    MULPS: 16, VEX_Vmulps_xmm_xmm_xmmm128, EVEX_Vmulps_xmm_k1z_xmm_xmmm128b32;
    MULPD: 16, VEX_Vmulpd_xmm_xmm_xmmm128, EVEX_Vmulpd_xmm_k1z_xmm_xmmm128b64;
    DIVPS: 16, VEX_Vdivps_xmm_xmm_xmmm128, EVEX_Vdivps_xmm_k1z_xmm_xmmm128b32;
    DIVPD: 16, VEX_Vdivpd_xmm_xmm_xmmm128, EVEX_Vdivpd_xmm_k1z_xmm_xmmm128b64;
    MINPS: 16, VEX_Vminps_xmm_xmm_xmmm128, EVEX_Vminps_xmm_k1z_xmm_xmmm128b32;
    MINPD: 16, VEX_Vminpd_xmm_xmm_xmmm128, EVEX_Vminpd_xmm_k1z_xmm_xmmm128b64;
    MAXPS: 16, VEX_Vmaxps_xmm_xmm_xmmm128, EVEX_Vmaxps_xmm_k1z_xmm_xmmm128b32;
    MAXPD: 16, VEX_Vmaxpd_xmm_xmm_xmmm128, EVEX_Vmaxpd_xmm_k1z_xmm_xmmm128b64;
    SQRTPS: 16, VEX_Vsqrtps_xmm_xmmm128, EVEX_Vsqrtps_xmm_k1z_xmmm128b32;
    SQRTPD: 16, VEX_Vsqrtpd_xmm_xmmm128, EVEX_Vsqrtpd_xmm_k1z_xmmm128b64;
    ROUNDPS: 16, VEX_Vroundps_xmm_xmmm128_imm8, EVEX_Vrndscaleps_xmm_k1z_xmmm128b32_imm8;
    ROUNDPD: 16, VEX_Vroundpd_xmm_xmmm128_imm8, EVEX_Vrndscalepd_xmm_k1z_xmmm128b64_imm8;
    SCALEFPS: 16, INVALID, EVEX_Vscalefps_xmm_k1z_xmm_xmmm128b32;
    SCALEFPD: 16, INVALID, EVEX_Vscalefpd_xmm_k1z_xmm_xmmm128b64;
    CMPPS: 16, VEX_Vcmpps_xmm_xmm_xmmm128_imm8, EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8;
    CMPPD: 16, VEX_Vcmppd_xmm_xmm_xmmm128_imm8, EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8;
    FMADD132PS: 16, VEX_Vfmadd132ps_xmm_xmm_xmmm128, EVEX_Vfmadd132ps_xmm_k1z_xmm_xmmm128b32;
    FMADD213PS: 16, VEX_Vfmadd213ps_xmm_xmm_xmmm128, EVEX_Vfmadd213ps_xmm_k1z_xmm_xmmm128b32;
    FMADD231PS: 16, VEX_Vfmadd231ps_xmm_xmm_xmmm128, EVEX_Vfmadd231ps_xmm_k1z_xmm_xmmm128b32;
    FMADD132PD: 16, VEX_Vfmadd132pd_xmm_xmm_xmmm128, EVEX_Vfmadd132pd_xmm_k1z_xmm_xmmm128b64;
    FMADD213PD: 16, VEX_Vfmadd213pd_xmm_xmm_xmmm128, EVEX_Vfmadd213pd_xmm_k1z_xmm_xmmm128b64;
    FMADD231PD: 16, VEX_Vfmadd231pd_xmm_xmm_xmmm128, EVEX_Vfmadd231pd_xmm_k1z_xmm_xmmm128b64;
    FMSUB132PS: 16, VEX_Vfmsub132ps_xmm_xmm_xmmm128, EVEX_Vfmsub132ps_xmm_k1z_xmm_xmmm128b32;
    FMSUB213PS: 16, VEX_Vfmsub213ps_xmm_xmm_xmmm128, EVEX_Vfmsub213ps_xmm_k1z_xmm_xmmm128b32;
    FMSUB231PS: 16, VEX_Vfmsub231ps_xmm_xmm_xmmm128, EVEX_Vfmsub231ps_xmm_k1z_xmm_xmmm128b32;
    FMSUB132PD: 16, VEX_Vfmsub132pd_xmm_xmm_xmmm128, EVEX_Vfmsub132pd_xmm_k1z_xmm_xmmm128b64;
    FMSUB213PD: 16, VEX_Vfmsub213pd_xmm_xmm_xmmm128, EVEX_Vfmsub213pd_xmm_k1z_xmm_xmmm128b64;
    FMSUB231PD: 16, VEX_Vfmsub231pd_xmm_xmm_xmmm128, EVEX_Vfmsub231pd_xmm_k1z_xmm_xmmm128b64;
    FNMADD132PS: 16, VEX_Vfnmadd132ps_xmm_xmm_xmmm128, EVEX_Vfnmadd132ps_xmm_k1z_xmm_xmmm128b32;
    FNMADD213PS: 16, VEX_Vfnmadd213ps_xmm_xmm_xmmm128, EVEX_Vfnmadd213ps_xmm_k1z_xmm_xmmm128b32;
    FNMADD231PS: 16, VEX_Vfnmadd231ps_xmm_xmm_xmmm128, EVEX_Vfnmadd231ps_xmm_k1z_xmm_xmmm128b32;
    FNMADD132PD: 16, VEX_Vfnmadd132pd_xmm_xmm_xmmm128, EVEX_Vfnmadd132pd_xmm_k1z_xmm_xmmm128b64;
    FNMADD213PD: 16, VEX_Vfnmadd213pd_xmm_xmm_xmmm128, EVEX_Vfnmadd213pd_xmm_k1z_xmm_xmmm128b64;
    FNMADD231PD: 16, VEX_Vfnmadd231pd_xmm_xmm_xmmm128, EVEX_Vfnmadd231pd_xmm_k1z_xmm_xmmm128b64;
    ANDPS: 16, VEX_Vandps_xmm_xmm_xmmm128, EVEX_Vandps_xmm_k1z_xmm_xmmm128b32;
    ANDNPS: 16, VEX_Vandnps_xmm_xmm_xmmm128, EVEX_Vandnps_xmm_k1z_xmm_xmmm128b32;
    ORPS: 16, VEX_Vorps_xmm_xmm_xmmm128, EVEX_Vorps_xmm_k1z_xmm_xmmm128b32;
    XORPS: 16, VEX_Vxorps_xmm_xmm_xmmm128, EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32;
    PADDD: 16, VEX_Vpaddd_xmm_xmm_xmmm128, EVEX_Vpaddd_xmm_k1z_xmm_xmmm128b32;
    PADDQ: 16, VEX_Vpaddq_xmm_xmm_xmmm128, EVEX_Vpaddq_xmm_k1z_xmm_xmmm128b64;
    PSUBD: 16, VEX_Vpsubd_xmm_xmm_xmmm128, EVEX_Vpsubd_xmm_k1z_xmm_xmmm128b32;
    PSUBQ: 16, VEX_Vpsubq_xmm_xmm_xmmm128, EVEX_Vpsubq_xmm_k1z_xmm_xmmm128b64;
    PMULLD: 16, VEX_Vpmulld_xmm_xmm_xmmm128, EVEX_Vpmulld_xmm_k1z_xmm_xmmm128b32;
    PMULLQ: 16, INVALID, EVEX_Vpmullq_xmm_k1z_xmm_xmmm128b64;
    PMULUDQ: 16, VEX_Vpmuludq_xmm_xmm_xmmm128, EVEX_Vpmuludq_xmm_k1z_xmm_xmmm128b64;
    PMINSD: 16, VEX_Vpminsd_xmm_xmm_xmmm128, EVEX_Vpminsd_xmm_k1z_xmm_xmmm128b32;
    PMINUD: 16, VEX_Vpminud_xmm_xmm_xmmm128, EVEX_Vpminud_xmm_k1z_xmm_xmmm128b32;
    PMINSQ: 16, INVALID, EVEX_Vpminsq_xmm_k1z_xmm_xmmm128b64;
    PMAXSQ: 16, INVALID, EVEX_Vpmaxsq_xmm_k1z_xmm_xmmm128b64;
    PMAXSD: 16, VEX_Vpmaxsd_xmm_xmm_xmmm128, EVEX_Vpmaxsd_xmm_k1z_xmm_xmmm128b32;
    PMAXUD: 16, VEX_Vpmaxud_xmm_xmm_xmmm128, EVEX_Vpmaxud_xmm_k1z_xmm_xmmm128b32;
    PSLLVD: 16, VEX_Vpsllvd_xmm_xmm_xmmm128, EVEX_Vpsllvd_xmm_k1z_xmm_xmmm128b32;
    PSLLVQ: 16, VEX_Vpsllvq_xmm_xmm_xmmm128, EVEX_Vpsllvq_xmm_k1z_xmm_xmmm128b64;
    PSRLVD: 16, VEX_Vpsrlvd_xmm_xmm_xmmm128, EVEX_Vpsrlvd_xmm_k1z_xmm_xmmm128b32;
    PSRLVQ: 16, VEX_Vpsrlvq_xmm_xmm_xmmm128, EVEX_Vpsrlvq_xmm_k1z_xmm_xmmm128b64;
    PSRAVD: 16, VEX_Vpsravd_xmm_xmm_xmmm128, EVEX_Vpsravd_xmm_k1z_xmm_xmmm128b32;
    PSRAVQ: 16, INVALID, EVEX_Vpsravq_xmm_k1z_xmm_xmmm128b64;
    PSLLD: 16, VEX_Vpslld_xmm_xmm_imm8, EVEX_Vpslld_xmm_k1z_xmmm128b32_imm8;
    PSLLQ: 16, VEX_Vpsllq_xmm_xmm_imm8, EVEX_Vpsllq_xmm_k1z_xmmm128b64_imm8;
    PSRLD: 16, VEX_Vpsrld_xmm_xmm_imm8, EVEX_Vpsrld_xmm_k1z_xmmm128b32_imm8;
    PSRLQ: 16, VEX_Vpsrlq_xmm_xmm_imm8, EVEX_Vpsrlq_xmm_k1z_xmmm128b64_imm8;
    PSRAD: 16, VEX_Vpsrad_xmm_xmm_imm8, EVEX_Vpsrad_xmm_k1z_xmmm128b32_imm8;
    PSRAQ: 16, INVALID, EVEX_Vpsraq_xmm_k1z_xmmm128b64_imm8;
    PCMPD: 16, INVALID, EVEX_Vpcmpd_kr_k1_xmm_xmmm128b32_imm8;
    PCMPQ: 16, INVALID, EVEX_Vpcmpq_kr_k1_xmm_xmmm128b64_imm8;
    PCMPEQD: 16, VEX_Vpcmpeqd_xmm_xmm_xmmm128, INVALID;
    PCMPEQQ: 16, VEX_Vpcmpeqq_xmm_xmm_xmmm128, INVALID;
    PCMPGTD: 16, VEX_Vpcmpgtd_xmm_xmm_xmmm128, INVALID;
    PCMPGTQ: 16, VEX_Vpcmpgtq_xmm_xmm_xmmm128, INVALID;
    TESTPS: 16, VEX_Vtestps_xmm_xmmm128, INVALID;
    BLENDMPS: 16, INVALID, EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32;
    BLENDMPD: 16, INVALID, EVEX_Vblendmpd_xmm_k1z_xmm_xmmm128b64;
    BLENDVPS: 16, VEX_Vblendvps_xmm_xmm_xmmm128_xmm, INVALID;
    BLENDVPD: 16, VEX_Vblendvpd_xmm_xmm_xmmm128_xmm, INVALID;
    BLENDPS: 16, VEX_Vblendps_xmm_xmm_xmmm128_imm8, INVALID;
    CVTPH2PS: 16, VEX_Vcvtph2ps_xmm_xmmm64, EVEX_Vcvtph2ps_xmm_k1z_xmmm64;
    CVTPS2PH: 16, VEX_Vcvtps2ph_xmmm64_xmm_imm8, EVEX_Vcvtps2ph_xmmm64_k1z_xmm_imm8;
    CVTPS2PD: 16, VEX_Vcvtps2pd_xmm_xmmm64, EVEX_Vcvtps2pd_xmm_k1z_xmmm64b32;
    CVTPD2PS: 16, VEX_Vcvtpd2ps_xmm_xmmm128, EVEX_Vcvtpd2ps_xmm_k1z_xmmm128b64;
    CVTDQ2PS: 16, VEX_Vcvtdq2ps_xmm_xmmm128, EVEX_Vcvtdq2ps_xmm_k1z_xmmm128b32;
    CVTTPS2DQ: 16, VEX_Vcvttps2dq_xmm_xmmm128, EVEX_Vcvttps2dq_xmm_k1z_xmmm128b32;
    CVTDQ2PD: 16, VEX_Vcvtdq2pd_xmm_xmmm64, EVEX_Vcvtdq2pd_xmm_k1z_xmmm64b32;
    CVTTPD2DQ: 16, VEX_Vcvttpd2dq_xmm_xmmm128, EVEX_Vcvttpd2dq_xmm_k1z_xmmm128b64;
    CVTQQ2PS: 16, INVALID, EVEX_Vcvtqq2ps_xmm_k1z_xmmm128b64;
    CVTQQ2PD: 16, INVALID, EVEX_Vcvtqq2pd_xmm_k1z_xmmm128b64;
    CVTTPD2QQ: 16, INVALID, EVEX_Vcvttpd2qq_xmm_k1z_xmmm128b64;
    PMOVSXBD: 16, VEX_Vpmovsxbd_xmm_xmmm32, EVEX_Vpmovsxbd_xmm_k1z_xmmm32;
    PMOVZXBD: 16, VEX_Vpmovzxbd_xmm_xmmm32, EVEX_Vpmovzxbd_xmm_k1z_xmmm32;
    PMOVSXWD: 16, VEX_Vpmovsxwd_xmm_xmmm64, EVEX_Vpmovsxwd_xmm_k1z_xmmm64;
    PMOVZXWD: 16, VEX_Vpmovzxwd_xmm_xmmm64, EVEX_Vpmovzxwd_xmm_k1z_xmmm64;
    PMOVSXDQ: 16, VEX_Vpmovsxdq_xmm_xmmm64, EVEX_Vpmovsxdq_xmm_k1z_xmmm64;
    PMOVZXDQ: 16, VEX_Vpmovzxdq_xmm_xmmm64, EVEX_Vpmovzxdq_xmm_k1z_xmmm64;
    PMOVDB: 16, INVALID, EVEX_Vpmovdb_xmmm32_k1z_xmm;
    PMOVDW: 16, INVALID, EVEX_Vpmovdw_xmmm64_k1z_xmm;
    PMOVQD: 16, INVALID, EVEX_Vpmovqd_xmmm64_k1z_xmm;
    PERMILPS: 16, VEX_Vpermilps_xmm_xmmm128_imm8, EVEX_Vpermilps_xmm_k1z_xmmm128b32_imm8;
    PERMPS: 32, VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_ymm_k1z_ymm_ymmm256b32;
    PERMI2PS: 16, INVALID, EVEX_Vpermi2ps_xmm_k1z_xmm_xmmm128b32;
    SHUFPS: 16, VEX_Vshufps_xmm_xmm_xmmm128_imm8, EVEX_Vshufps_xmm_k1z_xmm_xmmm128b32_imm8;
    SHUFF32X4: 32, INVALID, EVEX_Vshuff32x4_ymm_k1z_ymm_ymmm256b32_imm8;
    UNPCKLPS: 16, VEX_Vunpcklps_xmm_xmm_xmmm128, EVEX_Vunpcklps_xmm_k1z_xmm_xmmm128b32;
    UNPCKHPS: 16, VEX_Vunpckhps_xmm_xmm_xmmm128, EVEX_Vunpckhps_xmm_k1z_xmm_xmmm128b32;
    UNPCKLPD: 16, VEX_Vunpcklpd_xmm_xmm_xmmm128, EVEX_Vunpcklpd_xmm_k1z_xmm_xmmm128b64;
    PSHUFB: 16, VEX_Vpshufb_xmm_xmm_xmmm128, INVALID;
    INSERT_BLOCK: 32, VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x4_ymm_k1z_ymm_xmmm128_imm8;
    MOVAPS: 16, VEX_Vmovaps_xmm_xmmm128, EVEX_Vmovaps_xmm_k1z_xmmm128;
    LOADPS: 16, VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128;
    LOADPD: 16, VEX_Vmovupd_xmm_xmmm128, EVEX_Vmovupd_xmm_k1z_xmmm128;
    LOAD16: 16, INVALID, EVEX_Vmovdqu16_xmm_k1z_xmmm128;
    STOREPS: 16, VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm;
    STOREPD: 16, VEX_Vmovupd_xmmm128_xmm, EVEX_Vmovupd_xmmm128_k1z_xmm;
    STORE8: 16, INVALID, EVEX_Vmovdqu8_xmmm128_k1z_xmm;
    STORE16: 16, INVALID, EVEX_Vmovdqu16_xmmm128_k1z_xmm;
    MOVNTPS: 16, VEX_Vmovntps_m128_xmm, EVEX_Vmovntps_m128_xmm;
    MASKED_LOADPS: 16, VEX_Vmaskmovps_xmm_xmm_m128, INVALID;
    MASKED_LOADPD: 16, VEX_Vmaskmovpd_xmm_xmm_m128, INVALID;
    MASKED_STOREPS: 16, VEX_Vmaskmovps_m128_xmm_xmm, INVALID;
    MASKED_STOREPD: 16, VEX_Vmaskmovpd_m128_xmm_xmm, INVALID;
    PBROADCASTD: 16, VEX_Vpbroadcastd_xmm_xmmm32, EVEX_Vpbroadcastd_xmm_k1z_xmmm32;
    PBROADCASTQ: 16, VEX_Vpbroadcastq_xmm_xmmm64, EVEX_Vpbroadcastq_xmm_k1z_xmmm64;
    PBROADCASTB: 16, VEX_Vpbroadcastb_xmm_xmmm8, EVEX_Vpbroadcastb_xmm_k1z_xmmm8;
    PBROADCASTW: 16, VEX_Vpbroadcastw_xmm_xmmm16, EVEX_Vpbroadcastw_xmm_k1z_xmmm16;
    SPREAD32: 16, INVALID, EVEX_Vpbroadcastd_xmm_k1z_r32;
    SPREAD64: 16, INVALID, EVEX_Vpbroadcastq_xmm_k1z_r64;
    GATHERDPS: 16, VEX_Vgatherdps_xmm_vm32x_xmm, EVEX_Vgatherdps_xmm_k1_vm32x;
    GATHERDPD: 16, VEX_Vgatherdpd_xmm_vm32x_xmm, EVEX_Vgatherdpd_xmm_k1_vm32x;
    GATHERQPS: 16, VEX_Vgatherqps_xmm_vm64x_xmm, EVEX_Vgatherqps_xmm_k1_vm64x;
    GATHERQPD: 16, VEX_Vgatherqpd_xmm_vm64x_xmm, EVEX_Vgatherqpd_xmm_k1_vm64x;
    LOAD_LOW32: 16, VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32;
    LOAD_LOW64: 16, VEX_Vmovq_xmm_rm64, EVEX_Vmovq_xmm_rm64;
    STORE_LOW32: 16, VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm;
    STORE_LOW64: 16, VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm;
    INSERTPS: 16, VEX_Vinsertps_xmm_xmm_xmmm32_imm8, EVEX_Vinsertps_xmm_xmm_xmmm32_imm8;
}
