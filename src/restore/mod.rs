//! `--restore`: brings a point of the archive back, as a dump in an empty directory or into a running server.

mod live;

use quorate::config::Config;
use quorate::disk::archive::{self, Point};
use quorate::runtime::StartError;

use self::live::Target;

pub fn run(config: &Config, point: &Point, into: Option<&String>) -> Result<(), StartError> {
    // Reading may take long, so what can be refused at once is.
    match into {
        Some(address) => drop(Target::connect(address, config)?),
        None => archive::check_restore_directory(config)?,
    }
    let restored = archive::restore(config, point)?;
    restored.faults.iter().for_each(|fault| eprintln!("quorate: warning: {fault}"));
    let place = match into {
        Some(address) => {
            Target::connect(address, config)?.replace_data(&restored.slices).map(|()| address.clone())?
        }
        None => restored.write_dump(config).map(|()| config.dir.display().to_string())?,
    };
    println!("Restored {}, into {place}.", restored.summary);
    Ok(())
}
