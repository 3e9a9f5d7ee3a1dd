//! `cargo xtask shaders`: faults that only Metal or DX12 would meet show without those machines.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use neap_cli::terminal;

/// Validate every variant of every GPU kernel, and translate it to SPIR-V, MSL and HLSL under target/shaders
#[derive(clap::Args)]
pub struct Args {
    /// Write no files
    #[arg(long)]
    check: bool,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let folder = crate::root().join("target/shaders");
    let (variants, with_hlsl) = translate_all((!args.check).then_some(&folder))?;
    terminal::print(format!(
        "All {variants} variants are valid, and translate to SPIR-V and MSL. So do {with_hlsl} to HLSL: the others use \
         cooperative matrices, which DX12 lacks."
    ))?;
    if args.check { Ok(()) } else { terminal::print(format!("They are in {}.", folder.display())) }
}

/// Returns how many variants there are, and how many of them DX12 can run.
pub fn translate_all(folder: Option<&Path>) -> Result<(usize, usize)> {
    let (variants, mut with_hlsl) = (neap_wgpu::shaders::variants(), 0);
    for variant in &variants {
        let files = translate(&variant.wgsl).with_context(|| variant.name.clone())?;
        with_hlsl += usize::from(files.iter().any(|file| file.0 == "hlsl"));
        let Some(folder) = folder else { continue };
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        let words: Vec<&str> =
            variant.name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        for (extension, bytes) in files {
            let path = folder.join(words.join("-").to_lowercase()).with_extension(extension);
            fs::write(&path, bytes).with_context(|| path.display().to_string())?;
        }
    }
    Ok((variants.len(), with_hlsl))
}

/// Each file's extension and contents.
fn translate(wgsl: &str) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| anyhow!(error.emit_to_string(wgsl)))?;
    let validate = |language: &str, capabilities: Capabilities| {
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
        info.map_err(|error| anyhow!("for {language}: {}", error.emit_to_string(wgsl)))
    };

    let options = spv::Options { lang_version: (1, 6), ..spv::Options::default() };
    let words = spv::write_vec(&module, &validate("SPIR-V", spv::supported_capabilities())?, &options, None)?;
    let options = msl::Options { lang_version: (3, 0), ..msl::Options::default() };
    let info = validate("MSL", msl::supported_capabilities())?;
    let (metal, translation) = msl::write_string(&module, &info, &options, &msl::PipelineOptions::default())?;
    translation.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    let mut files = vec![
        ("wgsl", wgsl.into()),
        ("spv", words.iter().flat_map(|word| word.to_le_bytes()).collect()),
        ("metal", metal.into_bytes()),
    ];

    if !wgsl.contains("enable wgpu_cooperative_matrix") {
        let immediates_target = Some(hlsl::BindTarget { space: 1, ..hlsl::BindTarget::default() });
        let options =
            hlsl::Options { shader_model: hlsl::ShaderModel::V6_4, immediates_target, ..hlsl::Options::default() };
        let (mut text, info) = (String::new(), validate("HLSL", hlsl::supported_capabilities())?);
        let reflection =
            hlsl::Writer::new(&mut text, &options, &hlsl::PipelineOptions::default()).write(&module, &info, None)?;
        reflection.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
        files.push(("hlsl", text.into_bytes()));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shader_that_one_language_lacks_is_refused() {
        let shader = |kind: &str| {
            format!(
                "@group(0) @binding(0) var<storage, read_write> x: {kind}; @compute @workgroup_size(1) fn main() {{ x = x + x; }}"
            )
        };
        assert_eq!(super::translate(&shader("f32")).unwrap().len(), 4);
        let error = super::translate(&format!("enable wgpu_f64; {}", shader("f64"))).unwrap_err().to_string();
        assert!(error.contains("for MSL"), "{error}");
        assert!(super::translate(&shader("text")).is_err());
    }
}
