#!/bin/bash
echo final >text
