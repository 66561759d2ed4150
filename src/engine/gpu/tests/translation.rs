//! What can be checked of the shaders without a device.

use std::collections::HashSet;

use naga::valid::Capabilities;

use crate::Loss;
use crate::data::ElementType;
use crate::engine::gpu::format::Format;
use crate::engine::gpu::layout::Layout;
use crate::engine::gpu::product::{Arithmetic, Contraction, ProductKernel};
use crate::engine::gpu::shaders::*;
use crate::engine::gpu::variant::{Abilities, Kernel, Subgroups, Variant};
use crate::engine::tests::{ELEMENT_TYPES, losses};

fn validated(shader: &Shader) -> (naga::Module, naga::valid::ModuleInfo) {
    let module = naga::front::wgsl::parse_str(&shader.source).unwrap();
    let capabilities = Capabilities::SUBGROUP | Capabilities::SHADER_FLOAT16 | Capabilities::COOPERATIVE_MATRIX;
    let mut validator = naga::valid::Validator::new(naga::valid::ValidationFlags::all(), capabilities);
    let info = validator.validate(&module).unwrap();
    (module, info)
}

/// Translates the entry point of `shader` for Vulkan, Metal and DirectX.
fn translate(shader: &Shader) {
    use naga::back::{hlsl, msl, spv};
    let (module, info) = validated(shader);
    let (shader_stage, entry_point) = (naga::ShaderStage::Compute, shader.entry_point.to_owned());
    let words = spv::write_vec(
        &module,
        &info,
        &spv::Options::default(),
        Some(&spv::PipelineOptions { shader_stage, entry_point }),
    );
    assert!(words.unwrap().len() > 50);

    let for_metal = msl::Options { lang_version: (2, 4), ..Default::default() };
    let (metal, named) = msl::write_string(&module, &info, &for_metal, &Default::default()).unwrap();
    assert!(metal.contains("kernel void") && named.entry_point_names.iter().all(Result::is_ok));

    // DirectX has no matrix units. Its usual compiler stops at shader model 5.1, which has no subgroups.
    if shader.source.contains("coop_mat") {
        return assert!(metal.contains("simdgroup_multiply_accumulate"));
    }
    let shader_model =
        if shader.source.contains("subgroup_id") { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };
    let (mut text, for_directx) = (String::new(), hlsl::Options { shader_model, ..Default::default() });
    let named = hlsl::Writer::new(&mut text, &for_directx, &Default::default()).write(&module, &info, None).unwrap();
    assert!(text.contains("numthreads") && named.entry_point_names.iter().all(Result::is_ok));
}

fn layout(variant: Variant, element: ElementType, columns: usize, (loss, outputs): (Loss, usize)) -> Layout {
    let format = Format::new(element, columns, variant);
    Layout {
        variant,
        format,
        outputs,
        loss: loss.name(),
        softmax: loss == Loss::Multinomial,
        has_centres: columns % 2 == 1,
    }
}

fn abilities(subgroups: Subgroups, matrix_side: Option<usize>, workgroup_bytes: usize) -> Abilities {
    Abilities { max_threads: 1024, workgroup_bytes, subgroups, matrix_side }
}

#[test]
fn every_shader_of_a_pass_translates_to_spirv_msl_and_hlsl() {
    let mut shaders = HashSet::from([
        Shader::reduce(256),
        Shader::update(64),
        Shader::stop(1024),
        Shader::read(256, 4),
        Shader::sparse_product(256, 1792),
        Shader::row_sizes(256),
        Shader::receipt(),
    ]);
    for subgroups in [Subgroups::Unused, Subgroups::OfAnySize, Subgroups::Of(32)] {
        let abilities = abilities(subgroups, None, 32 << 10);
        let mut layouts = Vec::new();
        for (columns, element) in [1, 33, 1000, 16_384, 100_000].into_iter().zip(ELEMENT_TYPES.into_iter().skip(1)) {
            let variants = Variant::all(columns, 1, abilities);
            layouts.extend(variants.into_iter().map(|variant| layout(variant, element, columns, (Loss::Squared, 1))));
        }
        for case in losses(&[3, 70]) {
            let variants = [Variant::choose(33, case.1, abilities), Variant::sparse(abilities)];
            layouts.extend(variants.map(|variant| layout(variant, ElementType::F32, 33, case)));
        }
        for layout in layouts {
            match layout.variant.kernel {
                Kernel::Split | Kernel::Sparse => shaders.extend([Shader::gradient(layout), Shader::residuals(layout)]),
                Kernel::Tile { .. } | Kernel::Row => shaders.extend([Shader::gradient(layout)]),
                Kernel::Products { .. } => shaders.extend(
                    ["normalise", "residuals", "summarise"].map(|name| Shader::scored_rows(layout, name, 256, 4)),
                ),
            }
        }
    }
    for element in ELEMENT_TYPES.into_iter().skip(1) {
        shaders.extend(
            [true, false]
                .into_iter()
                .flat_map(|is_tiled| [Shader::arrange, Shader::gather].map(|shader| shader((element, is_tiled), 256))),
        );
    }
    shaders.iter().for_each(translate);
}

#[test]
fn every_form_of_a_product_translates_and_fits_in_workgroup_memory() {
    // NVIDIA, AMD, Apple, and a device with no matrix units and the least memory.
    let devices = [
        abilities(Subgroups::Of(32), Some(16), 48 << 10),
        abilities(Subgroups::OfAnySize, Some(16), 64 << 10),
        abilities(Subgroups::OfAnySize, Some(8), 32 << 10),
        abilities(Subgroups::Unused, None, 16 << 10),
    ];
    let forms = [
        (ElementType::F32, Contraction::Columns, Arithmetic::Units, 1000),
        (ElementType::F16, Contraction::Rows, Arithmetic::ExactUnits, 10),
        (ElementType::F32, Contraction::Gram, Arithmetic::Units, 513),
        (ElementType::I8, Contraction::Rows, Arithmetic::Squares, 1),
    ];
    for (abilities, (element, contraction, arithmetic, lines)) in
        devices.into_iter().flat_map(|own| forms.map(|form| (own, form)))
    {
        let kernels = ProductKernel::candidates((element, lines > 10, 513), contraction, arithmetic, lines, abilities);
        assert_eq!(kernels[0].units.map(|units| units.side), abilities.matrix_side.filter(|_| lines > 1));
        for kernel in kernels {
            [Shader::product(kernel), Shader::line_scales(kernel, 64)].iter().for_each(translate);
            let (module, _) = validated(&Shader::product(kernel));
            let shared =
                module.global_variables.iter().filter(|(_, variable)| variable.space == naga::AddressSpace::WorkGroup);
            let bytes: u32 = shared.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx())).sum();
            assert!(
                bytes as usize <= abilities.workgroup_bytes && kernel.threads <= abilities.max_threads,
                "{kernel:?}"
            );
        }
    }
}

#[test]
fn the_host_lays_structs_out_as_the_shaders_do() {
    let abilities = abilities(Subgroups::Unused, None, 32 << 10);
    let kernel =
        ProductKernel::candidates((ElementType::F32, true, 1), Contraction::Rows, Arithmetic::Plain, 1, abilities)[0];
    let layout = layout(Variant::choose(1, 1, abilities), ElementType::F32, 1, (Loss::Squared, 1));
    let shaders = [
        Shader::stop(64),
        Shader::scored_rows(layout, "residuals", 64, 1),
        Shader::product(kernel),
        Shader::arrange((ElementType::F32, true), 64),
        Shader::gather((ElementType::F32, true), 64),
    ];
    let modules = shaders.map(|shader| validated(&shader).0);
    // Every field takes four bytes, so equal names in equal order are equal layouts.
    let check = |name: &str, host: &dyn std::fmt::Debug, size: usize| {
        let types = modules.iter().flat_map(|module| module.types.iter());
        let found = types.map(|(_, found)| found).find(|found| found.name.as_deref() == Some(name)).unwrap();
        let naga::TypeInner::Struct { members, span } = &found.inner else { panic!("{name} is no struct") };
        let printed = format!("{host:#?}");
        let fields: Vec<&str> = printed.lines().filter_map(|line| Some(line.trim().split_once(':')?.0)).collect();
        assert_eq!(members.iter().map(|member| member.name.as_deref().unwrap()).collect::<Vec<_>>(), fields);
        assert_eq!((*span as usize, 4 * fields.len()), (size, size));
    };
    check("Control", &Control::default(), size_of::<Control>());
    check("Plan", &Plan::default(), size_of::<Plan>());
    check("Variable", &Variable::default(), size_of::<Variable>());
    check("Shard", &ShardHeader::default(), size_of::<ShardHeader>());
    check("Format", &FormatHeader::default(), size_of::<FormatHeader>());
    check("Piece", &Piece::default(), size_of::<Piece>());
    check("ChosenRow", &ChosenRow::default(), size_of::<ChosenRow>());
    check("ChosenColumn", &ChosenColumn::default(), size_of::<ChosenColumn>());
    check("Held", &Held::default(), size_of::<Held>());
    check("Product", &ProductHeader::default(), size_of::<ProductHeader>());
    check("Block", &BlockHeader::default(), size_of::<BlockHeader>());
}
