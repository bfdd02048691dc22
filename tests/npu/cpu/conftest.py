from tests.support.builds import use_named_build

use_named_build()
