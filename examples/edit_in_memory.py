"""Turn a head in memory: once with `edit`, then several times with one `EditSession`.

python examples/edit_in_memory.py [PHOTO]
"""

import sys
from importlib.resources import files

from PIL import Image

import rayshift
from rayshift import Turn

path = sys.argv[1] if len(sys.argv) > 1 else files("rayshift") / "assets/astronaut.png"
photo = Image.open(path)  # an array or a tensor works too
print(rayshift.faces(photo))

result = rayshift.edit(photo, turns=Turn(yaw=10))
print(result.faces[0].before, "->", result.faces[0].after)
result.image.save("turned.png")  # `result.save` would also keep the photo's metadata

# A session analyzes the photo once, so that each further angle is fast.
session = rayshift.EditSession(photo)
print(session.get_reliable_range())
views = [session.render(Turn(yaw=yaw)).image for yaw in (-15, 0, 15)]
views[0].save("turns.gif", append_images=views[1:], duration=400, loop=0)

# A subject is a copy of the generator that was tuned to this face.
subject = session.get_subject()
subject.render(Turn(yaw=-20)).save("generated_view.png")
subject.save("subject.safetensors")
