"""Render an exported scene from above in Blender's Cycles, at 4 samples, and time the render alone."""

import json
import os
import sys
import time

import bpy

SIDE_M, SIDE_PX = 102.4, 1024

bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath=sys.argv[1])
scene = bpy.context.scene
bpy.ops.object.camera_add(location=(0, 0, 200))
scene.camera = bpy.context.object
scene.camera.data.type, scene.camera.data.ortho_scale = "ORTHO", SIDE_M
bpy.ops.object.light_add(type="SUN", rotation=(0.6, 0, -0.9))
bpy.context.object.data.energy = 5
scene.world = bpy.data.worlds.new("sky")
scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.5, 0.6, 0.8, 1)
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 4, False
scene.render.resolution_x = scene.render.resolution_y = SIDE_PX
scene.render.filepath = os.path.abspath(sys.argv[2])
start_time = time.monotonic()
bpy.ops.render.render(write_still=True)
print(json.dumps({"seconds": time.monotonic() - start_time}))
